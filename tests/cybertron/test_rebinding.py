"""Which names a source file is taken to reassign at run time."""

import pytest

from cybertron_transforms.usercode.rebinding import rebindings


@pytest.mark.parametrize(
    "text",
    [
        "    global other, name\n",
        "    nonlocal other, \\\n        name\n",
        "settings.name = 1",
        "settings.name += 1",
        "settings.name: int = 1",
        "settings.name, settings.other = pair",
        "(settings.other, settings.name) = pair",
        "setattr(settings, 'name', 1)",
        "setattr(settings, chosen, 1)",
        "with mock.patch('settings.name', 1):",
        "globals()[chosen] = 1",
        "vars(settings).update(found)",
        "settings.__dict__[chosen] = 1",
    ],
)
def test_ways_to_rebind_a_variable(text):
    assert rebindings(text).may_rebind("name", is_attribute=False)


@pytest.mark.parametrize(
    "text",
    [
        "self.name = 1",
        "type(self).name = 1",
        "setattr(self, chosen, 1)",
        "self.__dict__.update(found)",
        "self.__class__ = Other",
    ],
)
def test_ways_to_rebind_a_method(text):
    assert rebindings(text).may_rebind("name", is_attribute=True)


@pytest.mark.parametrize(
    "text",
    [
        "name = 1",
        "if settings.name == 1:",
        "call(settings.name, other=1)",
        "dispatch(name, other)",
        "setattr(self, 'other', 1)",
        "state = self.__dict__.copy()",
    ],
)
def test_text_that_rebinds_nothing(text):
    found = rebindings(text)
    assert not found.may_rebind("name", is_attribute=False)
    assert not found.may_rebind("name", is_attribute=True)
