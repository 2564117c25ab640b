"""The order of the stages: each starts as soon as its inputs and a seat are there."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from cudabuild._util import process
from cudabuild._util.seats import Turns
from cudabuild.compilers.stages.host_side import HostSide
from cudabuild.compilers.stages.plan import Device, Plan, Stage
from cudabuild.compilers.stages.preprocessing import Preprocessing
from cudabuild.compilers.stages.runner import Runner, StageFailed

# The host compiler is usually the longest, so what it waits for goes first, in every source.
_FRONT_RANK, _HOST_RANK, _DEVICE_RANK, _PTXAS_RANK = range(4)


class Graph:
    def __init__(self, plan: Plan, runner: Runner, seats: Turns, *, device_only: bool) -> None:
        self._plan, self._runner, self._seats, self._device_only = plan, runner, seats, device_only
        for_host = [] if device_only else [plan.preprocess]
        self.preprocessing = Preprocessing(
            [*for_host, *(d.preprocess for d in plan.devices)], runner
        )
        self.host = HostSide(plan, runner)

    def run(self, once_preprocessed: Callable[[], None]) -> None:
        """A stage that fails leaves its messages and its status with the runner."""
        plan, crew = self._plan, process.current_crew()
        with ThreadPoolExecutor(3 + sum(2 + len(d.ptxas) for d in plan.devices)) as pool:

            def start(work: Callable[[], object], *after: "Future[object]") -> "Future[object]":
                def in_turn() -> object:
                    for earlier in after:
                        earlier.result()
                    return work()

                return pool.submit(crew.call, in_turn)

            try:
                front, tasks = start(self._host_front), []
                fronts = [front]
                for device in sorted(plan.devices, key=lambda d: d is not plan.last_device):
                    fronts.append(start(partial(self._device_front, device)))
                    settled = start(partial(self._settle, device), front, fronts[-1])
                    tasks += [
                        settled,
                        *(start(partial(self._assemble, s), settled) for s in device.ptxas),
                    ]
                    if device is plan.last_device and not self._device_only:
                        tasks.append(start(self._host_compiler, settled))
                tasks.append(start(once_preprocessed, *fronts))
                failures = [error for task in (*fronts, *tasks) if (error := task.exception())]
            except BaseException:
                crew.stop()
                raise
        if bug := next((error for error in failures if not isinstance(error, StageFailed)), None):
            raise bug
        with contextlib.suppress(StageFailed):
            if not failures:
                self._finish()

    def _host_front(self) -> None:
        if self._device_only:
            return
        with self._seats.take(_FRONT_RANK):
            self.preprocessing.update(self._plan.preprocess)
            self._runner.update(self._plan.cudafe)

    def _device_front(self, device: Device) -> None:
        with self._seats.take(_FRONT_RANK if device is self._plan.last_device else _DEVICE_RANK):
            self.preprocessing.update(device.preprocess)
            self._runner.update(device.cicc)

    def _settle(self, device: Device) -> None:
        """The names of static and anonymous things hold a module id that both sides must share."""
        if self._device_only:
            return
        own, hosts = (
            self._runner.path(p).read_bytes() for p in (device.module_id, self._plan.module_id)
        )
        outputs = (self._runner.path(path).read_bytes() for path in (device.ptx, device.stub))
        if own != hosts and any(own.strip() in text for text in outputs):
            with self._seats.take(_FRONT_RANK):
                self._runner.update(device.cicc_as_planned)

    def _assemble(self, stage: Stage) -> None:
        with self._seats.take(_PTXAS_RANK):
            self._runner.update(stage)

    def _host_compiler(self) -> None:
        with self._seats.take(_HOST_RANK):
            self.host.compile_to_assembly()

    def _finish(self) -> None:
        with self._seats.take(_FRONT_RANK):
            self._runner.run(self._plan.fatbinary)
            if not self._device_only:
                self.host.finish()
