/* A make-believe machine: the recording libibverbs, an empty sysfs, and a few network devices. */
#ifndef TESTS_PORT_MACHINE_H
#define TESTS_PORT_MACHINE_H

#include "check.h"
#include "select/port.h"

/* GIDs, and the indexes of network devices, as the recording library's statements take them. */
#define LL     " fe80::1 "
#define A      " ::ffff:192.0.2.10 "
#define B      " ::ffff:192.0.2.12 "
#define G      " 2001:db8::10 "
#define ETH0   " 100;"
#define ETH1   " 101;"
#define VXLAN0 " 102;"
#define BOND1  " 103;"
#define HIDDEN " 999;"

#define INFINIBAND "port link=infiniband lid=12; gid 0" LL "ib;"
#define ROCE       "port; gid 0" LL "v2" ETH0 "gid 1" A "v2" ETH0

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Each test starts with no variable set, and must leave no device open. */
int machine_setup(void **state);
int machine_teardown(void **state);
#define machine_test(test) cmocka_unit_test_setup_teardown(test, machine_setup, machine_teardown)

void machine_has(const char *statements);

/* Makes a file in sysfs, with its folders. */
void machine_sysfs_has(const char *path, const char *text);

/* Makes a link in sysfs to another place there. A target that ends in "/" is made, as a folder. */
void machine_sysfs_links(const char *path, const char *target);

/* A path for RECORDING_LOG, which goes when the test ends. */
const char *machine_log(void);

/* fvi_port_open(), with no option but `gid`. */
int machine_open(const char *name, const char *gid, fvi_port *port);

#endif
