"""When each model ticks, and when the daemon looks after itself."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger


class _Every(BaseTrigger):  # type: ignore[misc]
    """Skips the runs that were missed. APScheduler's own lists them, even for a step of years."""

    def __init__(self, seconds: float) -> None:
        self.interval = timedelta(seconds=seconds)

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime:
        if previous is None:
            return now
        return previous + self.interval * ((now - previous) // self.interval + 1)


class Schedule:
    def __init__(self) -> None:
        # It logs every run, and every run that it skips because the last is still going.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # A long reload holds a thread of upkeep, and not one of the ticks'.
            executors={"default": ThreadPoolExecutor(2), "upkeep": ThreadPoolExecutor(2)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._scheduler.start()

    def tick_every(self, seconds: float, name: str, job: Callable[[], None], phase: float) -> None:
        """`phase`, from 0 to 1, spreads the first runs of many jobs over one interval."""
        self._add(job, seconds, phase, id=name, replace_existing=True)

    def keep_up_every(self, seconds: float, job: Callable[[], None]) -> None:
        self._add(job, seconds, 1, executor="upkeep")

    def _add(
        self, job: Callable[[], None], seconds: float, phase: float, **options: object
    ) -> None:
        first = datetime.now(UTC) + timedelta(seconds=seconds * phase)
        self._scheduler.add_job(job, _Every(seconds), next_run_time=first, **options)

    def cancel(self, name: str) -> None:
        self._scheduler.remove_job(name)

    def follow_clock(self) -> None:
        """APScheduler waits for the wall clock, so a step back would stop jobs for as long."""
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            if job.next_run_time > now + job.trigger.interval + timedelta(seconds=1):
                with suppress(JobLookupError):  # a reload has just removed it
                    job.modify(next_run_time=now)

    def stop(self) -> None:
        self._scheduler.shutdown()
