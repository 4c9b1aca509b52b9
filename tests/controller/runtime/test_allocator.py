import gc
import platform
import subprocess
import sys
import weakref

import pytest

from controller.runtime import allocator

# Freeing one large block makes glibc put later ones on the heap, where small ones pin them.
FRAGMENTS = """
import os
from controller.runtime import allocator
from reconcile.cue.child import resident_bytes

allocator.configure()
bytes(16 << 20).upper()
before = resident_bytes(os.getpid())
pairs = [(b"x" * size, b"y" * 2000) for size in [50_000, 500_000] * 300]
kept = [small for _, small in pairs]
del pairs
allocator.give_back()
print((resident_bytes(os.getpid()) - before) >> 20)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_does_not_stay_resident():
    assert int(subprocess.check_output([sys.executable, "-c", FRAGMENTS])) < 10


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.parametrize(
    ("before", "now", "is_hidden"),
    [
        ([], 249, False),
        ([], 250, True),
        ([1000], 1249, False),
        ([1000], 1250, True),
        ([5000, 0], 5000, False),
    ],
)
def test_only_more_residents_than_ever_are_hidden_from_the_collector(before, now, is_hidden):
    residents = allocator.Residents()
    try:
        for count in before:
            residents.note(count)
        kept, garbage = Cycle(), weakref.ref(Cycle())
        residents.note(now)
        assert all(obj is not kept for obj in gc.get_objects()) == is_hidden
        gc.collect()
        assert garbage() is None
    finally:
        gc.unfreeze()
