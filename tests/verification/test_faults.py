"""The patches and test IDs in faults.py match the present source and tests."""

import pytest

from verification.faults import FAULTS, ROOT

each_fault = pytest.mark.parametrize("fault", FAULTS.values(), ids=list(FAULTS))


@each_fault
def test_original_text_occurs_exactly_once(fault):
    assert (ROOT / fault.path).read_text("utf-8").count(fault.original) == 1


@each_fault
def test_detecting_test_exists(fault):
    test_path, test_name = fault.test_id.split("::")
    function_name, _, parameter_id = test_name.removesuffix("]").partition("[")
    source = (ROOT / test_path).read_text("utf-8")
    assert f"def {function_name}(" in source
    assert not parameter_id or f'"{parameter_id}"' in source
