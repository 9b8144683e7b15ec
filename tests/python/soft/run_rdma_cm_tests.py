"""Runs the rdma_cm tests of rdma-core's suite, from the folder that holds it as `tests`.

    run_rdma_cm_tests.py --dev NAME [TEST...]

The suite finds a device's address through its PCI parent in sysfs, which neither soft0 nor
Soft-RoCE has, and would skip them all. This gives it the address and changes nothing else.
"""

import sys
import unittest

sys.path[:1] = [".", "tests"]

from args_parser import parser  # noqa: E402
from tests.base import RDMATestCase  # noqa: E402


def give_address(self, device, port, gid_index):
    self.args.append([device, port, gid_index, "192.0.2.1", None])


RDMATestCase._get_ip_mac = give_address
parser.parse_args()
unittest.main(module="tests.test_rdmacm", verbosity=2)
