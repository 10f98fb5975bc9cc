"""Advance a scenario's agents over ranges of trials. `bb.run` and the Mesa model both drive it."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from math import ceil, isnan
from operator import attrgetter

import numpy as np
import pandas as pd

from boundedbayes._core.array_types import Array
from boundedbayes._core.errors import InputError
from boundedbayes._core.thread_pool import CancellableThreadPool, check_cancelled, get_cpu_count
from boundedbayes.learners.social_messages import NetworkSlice, ResponseBuffer
from boundedbayes.scenario import Scenario
from boundedbayes.simulation.agent_group import AgentGroup
from boundedbayes.simulation.agent_table import build_agent_table
from boundedbayes.simulation.chunks import ChunkTrial, build_stimulus_table, split_by_row_count
from boundedbayes.simulation.column_buffers import allocate_columns
from boundedbayes.simulation.graphs import build_graph
from boundedbayes.simulation.memory_estimate import estimate_run_size, require_run_memory
from boundedbayes.simulation.partitioning import GroupSpec, partition_agents
from boundedbayes.simulation.trial_writer import MAX_CHUNK_SIZE, TrialWriter

BATCH_ROWS = MAX_CHUNK_SIZE
MAX_RANGE_STEPS = 64  # keeps the progress bar moving
_MIN_THREAD_SHARE = 1 / 4  # less of a chunk than this is not worth a thread

type _StepFailure = tuple[int, BaseException]
type GroupFactory = Callable[[Scenario, GroupSpec, NetworkSlice | None], AgentGroup]


class Simulation:
    """A scenario's agents part-way through their trials.

    Rows are ordered by step, then agent. With ``keeps_tables=False`` nothing is kept, and the
    tables come from `iterate_batches`. After any exception, only whole steps are completed.
    """

    def __init__(
        self,
        scenario: Scenario,
        *,
        threads: int | None = None,
        keeps_tables: bool = True,
        create_group: GroupFactory = AgentGroup,
    ) -> None:
        if threads is not None and not 1 <= threads <= 1024:
            raise InputError(f"`threads` must be from 1 to 1024, not {threads}.")
        if scenario.seed is None:
            scenario = scenario.model_copy(update={"seed": secrets.randbits(32)})
        self.scenario, self.thread_count = scenario, threads or get_cpu_count()
        specs = partition_agents(scenario)
        size = estimate_run_size(scenario, specs)
        require_run_memory(scenario, specs, size, keeps_tables=keeps_tables)
        self.agent_count, self.total_rows = size.agent_count, size.row_count
        self.groups = _create_groups(scenario, specs, create_group)
        self.total_steps = max(group.step_count for group in self.groups)
        self.keeps_tables, self.completed_rows = keeps_tables, 0
        self.step_end_rows = [0]  # indexed by a number of completed steps
        self.on_progress: Callable[[int], object] | None = None
        self.writer = TrialWriter(scenario, self.groups)
        self.table = allocate_columns(self.writer.columns, self.total_rows if keeps_tables else 0)
        self._completed_chunks: list[ChunkTrial] = []
        self._snapshots: list[dict[str, Array]] | None = None
        self._failure: _StepFailure | None = None  # the earliest
        self._is_mid_range = False
        self._pool = CancellableThreadPool(self.thread_count)

    @property
    def is_running(self) -> bool:
        return not all(group.is_finished for group in self.groups)

    @property
    def completed_steps(self) -> int:
        return len(self.step_end_rows) - 1

    def advance_steps(self, max_steps: int = MAX_RANGE_STEPS) -> None:
        """Take every agent through its next trial, and through any more that need no barrier."""
        chunks = self._prepare_range(max_steps)
        chunks, self.completed_rows = self._run_chunks(chunks, self.table, self.completed_rows)
        self._completed_chunks += chunks
        self._finish_range(chunks)

    def iterate_batches(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Run to the end, yielding trials and their stimuli in batches of bounded size.

        If the run fails, the remaining rows of its completed steps are yielded before it raises.
        """
        capacity = min(2 * BATCH_ROWS, self.total_rows)
        max_steps = min(max(BATCH_ROWS // self.agent_count, 1), MAX_RANGE_STEPS)
        table, row_count = allocate_columns(self.writer.columns, capacity), 0
        pending: list[ChunkTrial] = []
        try:
            while self.is_running:
                chunks = self._prepare_range(max_steps)
                for batch in split_by_row_count(chunks, BATCH_ROWS):
                    completed, row_count = self._run_chunks(batch, table, row_count)
                    pending += completed
                    if self._failure or batch[-1] is chunks[-1]:
                        self._finish_range(chunks)
                    if row_count + BATCH_ROWS > capacity < self.total_rows:
                        tables, pending = self._build_tables(table, pending), []
                        yield tables
                        del tables
                        table, row_count = allocate_columns(self.writer.columns, capacity), 0
        except BaseException:
            if pending := [chunk for chunk in pending if chunk.step < self.completed_steps]:
                yield self._build_tables(table, pending)
            raise
        if pending:
            yield self._build_tables(table, pending)

    def build_trial_table(self) -> pd.DataFrame:
        """The rows so far: a copy while the run goes on, since agents read the latest rows."""
        frame = self.writer.build_frame(self.table, self.completed_rows)
        return frame.copy() if self.is_running and not self._is_mid_range else frame

    def defer_stimulus_table(self) -> Callable[[], pd.DataFrame]:
        """A function that builds the stimuli of the rows so far, however far the run goes on."""
        return partial(build_stimulus_table, self.scenario, list(self._completed_chunks))

    def defer_agent_table(self, agents: range | None = None) -> Callable[[], pd.DataFrame]:
        """A function that builds the agents table, or these agents' rows of it, now or later."""
        specs, snapshots = [g.spec for g in self.groups], self._snapshots or self._take_snapshots()
        agents = range(self.agent_count) if agents is None else agents
        return partial(build_agent_table, specs, snapshots, self.writer.encoders, agents)

    def iterate_agent_batches(self) -> Iterator[pd.DataFrame]:
        for start in range(0, self.agent_count, BATCH_ROWS):
            yield self.defer_agent_table(range(self.agent_count)[start : start + BATCH_ROWS])()

    def collect_diagnostics(self) -> dict[str, float]:
        merged: dict[str, float] = {}
        for group in self.groups:
            for name, value in group.runner.get_diagnostics().items():
                merge = max if name.startswith("max_") else sum
                merged[name] = merge([merged.get(name, 0), value])
        return merged

    def _take_snapshots(self) -> list[dict[str, Array]]:
        return [group.parameters.take_snapshot() for group in self.groups]

    def _prepare_range(self, max_steps: int) -> list[ChunkTrial]:
        """The chunks of the next range of steps, in the order of their rows."""
        if self._is_mid_range:
            raise InputError("A step failed part-way, so this run cannot go on. Start a new one.")
        self._snapshots = self._snapshots or self._take_snapshots()
        self._is_mid_range, first_step = True, self.completed_steps
        groups = [group for group in self.groups if first_step < group.step_count]
        chunks = self._prepare_step(groups, first_step)
        for group in groups:
            max_steps = group.count_independent_trials(max_steps) if max_steps > 1 else 1
        for step in range(first_step + 1, first_step + max_steps):
            try:
                chunks += self._prepare_step(groups, step)
            except Exception as error:  # the steps before it still run
                self._failure = step, error
                break
        return chunks

    def _prepare_step(self, groups: Sequence[AgentGroup], step: int) -> list[ChunkTrial]:
        chunks = []
        for group in groups:
            trial = group.prepare_trial(self.writer.computed_columns)
            if trial.trial == 1:  # threads must not add names
                self.writer.register_categories(group)
            chunk_size = self._choose_chunk_size(group)
            for start in range(0, group.size, chunk_size):
                stop = min(start + chunk_size, group.size)
                chunks.append(ChunkTrial(group, slice(start, stop), stop - start, step, trial))
        return chunks

    def _choose_chunk_size(self, group: AgentGroup) -> int:
        """A size that gives each thread the same number of equal chunks, if there is enough."""
        max_size = min(group.runner.chunk_size, MAX_CHUNK_SIZE, BATCH_ROWS)
        thread_count = min(self.thread_count, ceil(group.size / (_MIN_THREAD_SHARE * max_size)))
        chunks_per_thread = ceil(group.size / (max_size * thread_count))
        return ceil(group.size / (thread_count * chunks_per_thread))

    def _finish_range(self, chunks: Sequence[ChunkTrial]) -> None:
        for _, group in groupby(chunks, attrgetter("step")):
            step_chunks = list(group)
            if not all(chunk.is_finished for chunk in step_chunks):
                break
            row_count = sum(chunk.row_count for chunk in step_chunks)
            self.step_end_rows.append(self.step_end_rows[-1] + row_count)
        if self._failure or not self.is_running:
            self._pool.close()
        if self._failure:
            raise self._failure[1]
        self._is_mid_range = False

    def _run_chunks(
        self, chunks: list[ChunkTrial], table: dict[str, Array], first_row: int
    ) -> tuple[list[ChunkTrial], int]:
        """Fill `table` from `first_row`. Returns the chunks of whole steps, and the next free row.

        One thread takes a chunk of agents through all its trials, with no barrier between them.
        """
        starts = accumulate((chunk.size for chunk in chunks), initial=first_row)
        jobs: dict[tuple[AgentGroup, int], list[tuple[ChunkTrial, int]]] = {}
        for chunk, start in zip(chunks, starts, strict=False):
            jobs.setdefault((chunk.group, chunk.rows.start), []).append((chunk, start))
        run_job = partial(self._run_job, table)
        try:
            if self._is_worth_threads([job[0][0] for job in jobs.values()]):
                with self._pool.open_executor() as executor:
                    self._collect_outcomes(executor.map(run_job, jobs.values()))
            else:
                self._collect_outcomes(map(run_job, jobs.values()))
        except BaseException as error:  # after Ctrl-C, the other jobs do not catch up
            unfinished_steps = (chunk.step for chunk in chunks if not chunk.is_finished)
            self._failure = min(unfinished_steps, default=chunks[-1].step + 1), error
        if self._failure:
            chunks = [chunk for chunk in chunks if chunk.step < self._failure[0]]
        return chunks, _drop_absent_rows(chunks, table, first_row)

    def _run_job(
        self, table: dict[str, Array], job: list[tuple[ChunkTrial, int]]
    ) -> tuple[int, _StepFailure | None]:
        """Returns the number of rows written, and the failure that ended the job, if one did."""
        row_count = 0
        for chunk, start in job:
            check_cancelled()
            if self._failure and chunk.step >= self._failure[0]:
                break
            try:
                self.writer.write_chunk(chunk, table, start)
            except Exception as error:
                return row_count, (chunk.step, error)
            chunk.is_finished = True
            row_count += chunk.size
        return row_count, None

    def _collect_outcomes(self, outcomes: Iterator[tuple[int, _StepFailure | None]]) -> None:
        for row_count, failure in outcomes:
            if failure and (self._failure is None or failure[0] < self._failure[0]):
                self._failure = failure
            if self.on_progress:
                self.on_progress(row_count)

    def _is_worth_threads(self, chunks: Sequence[ChunkTrial]) -> bool:
        network = self.scenario.network
        if self.thread_count == 1 or len(chunks) == 1 or (network and network.is_sequential):
            return False
        return sum(c.size / c.group.runner.chunk_size for c in chunks) > _MIN_THREAD_SHARE

    def _build_tables(
        self, table: dict[str, Array], chunks: Sequence[ChunkTrial]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        trials = self.writer.build_frame(table, sum(chunk.row_count for chunk in chunks))
        return trials, build_stimulus_table(self.scenario, chunks)


def _create_groups(
    scenario: Scenario, specs: Sequence[GroupSpec], create_group: GroupFactory
) -> list[AgentGroup]:
    for key, value in scenario.free.items():
        if isnan(value):
            raise InputError(
                f"{key} is `free`, so it has no value to simulate with. "
                "Write `{free: 0.5}` to simulate with 0.5 and still fit it."
            )
    if (network := scenario.network) is None:
        return [create_group(scenario, spec, None) for spec in specs]
    graph = build_graph(network, scenario.population_size, scenario.seed or 0)
    item_count = scenario.task.message_item_count
    buffers = {
        condition: ResponseBuffer(graph, is_sequential=network.is_sequential, item_count=item_count)
        for condition in dict.fromkeys(spec.arm.condition for spec in specs)
    }
    slices = (NetworkSlice(buffers[s.arm.condition], s.first_agent % graph.size) for s in specs)
    return [create_group(scenario, *pair) for pair in zip(specs, slices, strict=True)]


def _drop_absent_rows(chunks: Sequence[ChunkTrial], table: dict[str, Array], first_row: int) -> int:
    """Close the gaps of agents who had left, and return the next free row."""
    stop = first_row + sum(chunk.size for chunk in chunks)
    if all(chunk.is_present is None for chunk in chunks):
        return stop
    masks = [np.ones(c.size, bool) if c.is_present is None else c.is_present for c in chunks]
    is_present = np.concatenate(masks)
    compact_stop = first_row + int(is_present.sum())
    for values in table.values():
        values[first_row:compact_stop] = values[first_row:stop][is_present]
    return compact_stop
