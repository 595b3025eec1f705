"""Takes chance out of kernels="auto", which otherwise depends on the clock, the cache and earlier tests."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from gpuscale._kernels import dispatch, policy
from gpuscale._kernels.cpu import loader


@contextmanager
def as_a_new_process(seconds_a_call=0.0, on_disk=False):
    """No CPU kernel is in use yet, and each call of the portable path counts as `seconds_a_call`."""
    accounts = defaultdict(policy._Account)

    def charge(variant, seconds):
        accounts[variant].spent += seconds_a_call

    with (
        patch.object(dispatch, "_compiled", set()),
        patch.object(dispatch, "_failures", set()),
        patch.multiple(policy, _accounts=accounts, charge=charge),
        patch.multiple(loader, has_started=lambda: False, seems_on_disk=lambda variant: on_disk),
    ):
        yield
