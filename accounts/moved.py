"""Keeps the Python names of earlier releases importable. Nothing in gpufund itself uses them."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_STEPS, _RANKS = "gpufund.retired.policy_steps", "gpufund.retired.policy_ranks"

MOVED: dict[str, dict[str, str]] = {
    "scheduling.policy.books": {
        "scheduling.policy.figures": "Standing standings",
        _RANKS: "Position Books.position Books.is_short Books.pool_had Books.sides Books.outranks",
    },
    "scheduling.policy.claims": {
        _RANKS: "Claim Ground claims_of exposed_by exposed_targets goes_before no_larger outranked_at_home "
        "outranks_run reach yields_to"
    },
    "scheduling.policy.draft": {_RANKS: "Draft.first Draft.member_use Draft.rank"},
    "scheduling.policy.effort": {_STEPS: "Effort"},
    "scheduling.policy.funded": {_STEPS: "FundedStep first_payable"},
    "scheduling.policy.house": {"scheduling.policy.losses": "unsaved_s"},
    "scheduling.policy.order": {_STEPS: "SpareStandings by_standing by_tree"},
    "scheduling.policy.placement": {_RANKS: "harm loss victim_order Search.is_empty"},
    "scheduling.policy.promising": {_STEPS: "make_promise may_be_promised"},
    "scheduling.policy.quick": {_STEPS: "QuickStep"},
    "scheduling.policy.reasons": {_RANKS: "holding_of turn_over"},
    "scheduling.policy.repack": {_STEPS: "RepackStep"},
    "scheduling.policy.reservations": {_STEPS: "serve_reservations"},
    "scheduling.policy.spare": {_STEPS: "SpareStep may_run_unprotected"},
}
"""For each old module: the modules that have its names now, and those names. A method is a function there."""


def _look_up(homes: dict[str, str], name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    return getattr(import_module(homes[name]), name.rpartition(".")[2])


class _Method:
    def __init__(self, homes: dict[str, str], name: str) -> None:
        self._homes, self._name = homes, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return _look_up(self._homes, self._name).__get__(instance, owner)


class _Loader(Loader):
    """Loads what is left of a module, if anything is, and has it fetch the rest when that is asked for."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        if self._real:
            self._real.exec_module(module)
        homes = {name: home for home, names in MOVED[module.__name__].items() for name in names.split()}
        vars(module)["__getattr__"] = partial(_look_up, homes)
        for name in homes:
            owner, _, method = name.rpartition(".")
            if owner:
                setattr(getattr(module, owner), method, _Method(homes, name))


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(spec.loader)
        return spec


sys.meta_path.insert(0, _Finder())
