"""When each model ticks, and when the daemon looks after itself."""

import logging
import time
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
        self._latest = datetime.now(UTC)  # that the clock has shown
        self._scheduler.start()

    def tick_every(self, seconds: float, name: str, job: Callable[[], None], place: float) -> None:
        """Just after each multiple of `seconds`. `place`, from 0 to 1, spreads many jobs out."""
        first = (time.time() // seconds + 1 + place / 4) * seconds + 0.001
        self._add(job, seconds, first, id=name, replace_existing=True)

    def keep_up_every(self, seconds: float, job: Callable[[], None]) -> None:
        self._add(job, seconds, time.time() + seconds, executor="upkeep")

    def _add(
        self, job: Callable[[], None], seconds: float, first: float, **options: object
    ) -> None:
        start = datetime.fromtimestamp(first, UTC)
        self._scheduler.add_job(job, _Every(seconds), next_run_time=start, **options)

    def cancel(self, name: str) -> None:
        self._scheduler.remove_job(name)

    def follow_clock(self) -> None:
        """APScheduler waits for the wall clock, so a step back would stop jobs for as long."""
        now = datetime.now(UTC)
        self._latest = max(self._latest, now)
        for job in self._scheduler.get_jobs() if now < self._latest else ():
            if (ahead := job.next_run_time - now) > 2 * (every := job.trigger.interval):
                with suppress(JobLookupError):  # a reload has just removed it
                    job.modify(next_run_time=now + ahead % every)

    def stop(self) -> None:
        self._scheduler.shutdown()
