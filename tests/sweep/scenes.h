/* Each scene sets something up from nothing, uses it once, and releases all of it. It stops at the
 * first failure, and returns that or 0. */
#ifndef TESTS_SWEEP_SCENES_H
#define TESTS_SWEEP_SCENES_H

#include <stdbool.h>

int open_a_device(void);
int register_regions(void);
int connect_by_endpoints(void);
int dial_by_tcp(void);
int dial_as_pingpong(void);
int dial_by_rdma_cm(void);
int serve_on_a_poller(void);
int form_a_group(void);
int form_a_group_with_private_receives(void);

/* For this one, another process has to be serving. */
int dial_another_process(void);
void start_other_process(void);
void stop_other_process(void);

/* Whether a fault struck the last scene before it began to release things. */
bool scene_was_struck(void);

/* The call that failed in the last scene, and its message. */
const char *scene_failure(void);

#endif
