import os

import pytest


def test_the_tests_on_ray_would_notice_a_contact_with_another_host(attempts_to_leave):
    if not (attempts_to_leave or os.environ.get("CI")):
        pytest.skip("needs loopback as the only network, or the tests on Ray cannot count such contacts")
    assert attempts_to_leave, "CI must run the tests with loopback as their only network"
    assert attempts_to_leave().isdigit()
