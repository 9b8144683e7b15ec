/* Multicast on soft0, or between the test bed's two linked devices. */
#include <time.h>
#include <unistd.h>

#include "peer.h"

#define RXE1  test_address("192.0.2.129")
#define RXE2  test_address("192.0.2.130")
#define GROUP "239.1.2.3"

static peer member_at(const char *host)
{
    struct sockaddr_in address = ipv4(host, 0);
    peer self = new_peer(FV_CM_PS_UDP);

    assert_ok(fv_cm_bind_addr(self.id, &address));
    equip_with_qp(&self, FV_QPT_UD);
    return self;
}

/* Datagrams may be lost, so it sends until one arrives. */
static void check_reaches(const peer *sender, const peer *receiver, fv_cm_ud_param *group)
{
    fv_sge sge = sge_of(&sender->end, 0, 7);
    fv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = FV_WR_SEND, .send_flags = FV_SEND_SIGNALED};
    fv_wc wc;

    wr.wr.ud = (fv_send_wr_ud){NULL, group->qp_num, group->qkey};
    assert_ok(fv_create_ah(sender->pd, &group->ah_attr, &wr.wr.ud.ah));
    memcpy(sender->end.bytes, "to all", 7);
    post_receive(&receiver->end, 1, 0, 100);
    for (int64_t start = time(NULL); !assert_ok(fv_poll_cq(receiver->end.cq, 1, &wc));) {
        assert_int_equal(status_of(&sender->end, wr), FV_WC_SUCCESS);
        assert_in_time(start);
    }
    assert_int_equal(wc.status, FV_WC_SUCCESS);
    assert_string_equal((char *)receiver->end.bytes + GRH_SIZE, "to all");
    assert_ok(fv_destroy_ah(wr.wr.ud.ah));
}

static void a_datagram_reaches_a_member_that_joined_or_was_attached(void **state)
{
    (void)state;

    struct sockaddr_in group = ipv4(GROUP, 0);
    fv_cm_join_mc_attr_ex attr = {FV_CM_JOIN_MC_ATTR_ADDRESS | FV_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                  FV_CM_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, &group};
    peer sender = member_at(RXE1), joined = member_at(RXE2), attached = member_at(RXE2);

    assert_ok(fv_cm_join_multicast(joined.id, &group, &joined));
    assert_ptr_equal(await_event(&joined, FV_CM_EVENT_MULTICAST_JOIN)->param.ud.private_data,
                     &joined);
    assert_ok(fv_cm_join_multicast_ex(sender.id, &attr, NULL));
    fv_cm_ud_param way = await_event(&sender, FV_CM_EVENT_MULTICAST_JOIN)->param.ud;

    check_reaches(&sender, &joined, &way);
    assert_ok(fv_attach_mcast(attached.end.qp, &way.ah_attr.grh.dgid, way.ah_attr.dlid));
    check_reaches(&sender, &attached, &way);
    assert_ok(fv_detach_mcast(attached.end.qp, &way.ah_attr.grh.dgid, way.ah_attr.dlid));

    /* Neither event was acknowledged, which must not block leaving. */
    assert_ok(fv_cm_leave_multicast(joined.id, &group));
    assert_ok(fv_cm_leave_multicast(sender.id, &group));
    assert_fails(fv_cm_leave_multicast(sender.id, &group), EADDRNOTAVAIL, "has not joined");
    close_peer(&attached);
    close_peer(&joined);
    close_peer(&sender);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_datagram_reaches_a_member_that_joined_or_was_attached),
    };

    alarm(120);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
