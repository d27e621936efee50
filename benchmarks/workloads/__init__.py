"""The workloads. To add some, add a module here with a list `WORKLOADS`; see `startup` for a small one."""

import importlib
import pkgutil

from benchmarks.workload import Workload


def discover() -> dict[str, Workload]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}
