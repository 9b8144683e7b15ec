/* The system's librdmacm: the objects behind its handles, and its functions. */
#ifndef FVI_NATIVE_LIBRDMACM_H
#define FVI_NATIVE_LIBRDMACM_H

#include <sys/socket.h>

#include <flatverbs/cm.h>

#include "native/layout.h"
#include "native/library.h"

struct fv_cm_event_channel {
    int fd;
};

typedef struct fvi_sa_path_rec {
    fv_gid dgid;
    fv_gid sgid;
    uint16_t dlid;
    uint16_t slid;
    int raw_traffic;
    uint32_t flow_label;
    uint8_t hop_limit;
    uint8_t traffic_class;
    int reversible;
    uint8_t numb_path;
    uint16_t pkey;
    uint8_t sl;
    uint8_t mtu_selector;
    uint8_t mtu;
    uint8_t rate_selector;
    uint8_t rate;
    uint8_t packet_life_time_selector;
    uint8_t packet_life_time;
    uint8_t preference;
} fvi_sa_path_rec;

/* struct rdma_route, with its struct rdma_addr written out. */
typedef struct fvi_cm_route {
    struct sockaddr_storage src_storage;
    struct sockaddr_storage dst_storage;
    fv_cm_ib_addr ibaddr;
    void *path_rec;
    int num_paths;
} fvi_cm_route;

struct fv_cm_id {
    fv_context *verbs;
    fv_cm_event_channel *channel;
    void *context;
    fv_qp *qp;
    fvi_cm_route route;
    uint32_t ps;
    uint8_t port_num;
    fv_cm_event *event;
    fv_comp_channel *send_cq_channel;
    fv_cq *send_cq;
    fv_comp_channel *recv_cq_channel;
    fv_cq *recv_cq;
    fv_srq *srq;
    fv_pd *pd;
    uint32_t qp_type;
};

/* An entry fails with -1 or NULL, and errno. One after `optional` may be NULL. */
typedef struct fvi_cm_driver {
    fv_cm_event_channel *(*create_event_channel)(void);
    void (*destroy_event_channel)(fv_cm_event_channel *channel);
    fv_context **(*get_devices)(int *count);
    void (*free_devices)(fv_context **list);
    int (*create_id)(fv_cm_event_channel *channel, fv_cm_id **id, void *context, uint32_t ps);
    int (*destroy_id)(fv_cm_id *id);
    int (*migrate_id)(fv_cm_id *id, fv_cm_event_channel *channel);
    int (*set_option)(fv_cm_id *id, int level, int optname, const void *optval, size_t optlen);
    int (*bind_addr)(fv_cm_id *id, const void *addr);
    int (*listen)(fv_cm_id *id, int backlog);
    int (*resolve_addr)(fv_cm_id *id, const void *src_addr, const void *dst_addr, int timeout_ms);
    int (*resolve_route)(fv_cm_id *id, int timeout_ms);
    int (*create_qp)(fv_cm_id *id, fv_pd *pd, fv_qp_init *init);
    void (*destroy_qp)(fv_cm_id *id);
    int (*create_srq)(fv_cm_id *id, fv_pd *pd, fv_srq_init_attr *init);
    void (*destroy_srq)(fv_cm_id *id);
    int (*connect)(fv_cm_id *id, fv_cm_conn_param *param);
    int (*accept)(fv_cm_id *id, fv_cm_conn_param *param);
    int (*reject)(fv_cm_id *id, const void *private_data, uint8_t private_data_len);
    int (*notify)(fv_cm_id *id, uint32_t event_type);
    int (*disconnect)(fv_cm_id *id);
    int (*join_multicast)(fv_cm_id *id, const void *addr, void *context);
    int (*leave_multicast)(fv_cm_id *id, const void *addr);
    int (*get_cm_event)(fv_cm_event_channel *channel, fv_cm_event **event);
    int (*ack_cm_event)(fv_cm_event *event);
    /* Also fails with an EAI_ code of getaddrinfo(). */
    int (*getaddrinfo)(const char *node, const char *service, const fv_cm_addrinfo *hints,
                       fv_cm_addrinfo **result);
    void (*freeaddrinfo)(fv_cm_addrinfo *result);
    int (*create_ep)(fv_cm_id **id, fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init);
    void (*destroy_ep)(fv_cm_id *id);
    int (*get_request)(fv_cm_id *listen_id, fv_cm_id **id);
    uint16_t (*get_src_port)(fv_cm_id *id);
    uint16_t (*get_dst_port)(fv_cm_id *id);

    /* optional */
    int (*create_qp_ex)(fv_cm_id *id, fv_qp_init *init);
    int (*create_srq_ex)(fv_cm_id *id, fv_srq_init_attr_ex *init);
    int (*join_multicast_ex)(fv_cm_id *id, fv_cm_join_mc_attr_ex *attr, void *context);
    int (*init_qp_attr)(fv_cm_id *id, fv_qp_attr *attr, uint32_t *attr_mask);
    int (*establish)(fv_cm_id *id);
    int (*set_local_ece)(fv_cm_id *id, fv_ece *ece);
    int (*get_remote_ece)(fv_cm_id *id, fv_ece *ece);
    int (*reject_ece)(fv_cm_id *id, const void *private_data, uint8_t private_data_len);
} fvi_cm_driver;

/* Each loads the library on first use. Every entry is NULL if it did not load. */
const fvi_cm_driver *fvi_librdmacm(void);
const fvi_library *fvi_librdmacm_library(void);

#endif
