"""When each model ticks."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler


class Schedule:
    def __init__(self) -> None:
        # It logs every run, and every run that it skips because the last is still going.
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(2)},
            job_defaults={"coalesce": True, "misfire_grace_time": None},
        )
        self._scheduler.start()

    def every(self, seconds: float, name: str, job: Callable[[], None], phase: float) -> None:
        """`phase`, from 0 to 1, spreads the first runs of many jobs over one interval."""
        first = datetime.now(UTC) + timedelta(seconds=seconds * phase)
        self._scheduler.add_job(
            job, "interval", seconds=seconds, id=name, next_run_time=first, replace_existing=True
        )

    def cancel(self, name: str) -> None:
        self._scheduler.remove_job(name)

    def follow_clock(self) -> None:
        """APScheduler waits for the wall clock, so a step back would stop jobs for as long."""
        now = datetime.now(UTC)
        for job in self._scheduler.get_jobs():
            if job.next_run_time > now + job.trigger.interval + timedelta(seconds=1):
                job.reschedule("interval", seconds=job.trigger.interval_length).modify(
                    next_run_time=now
                )

    def stop(self) -> None:
        self._scheduler.shutdown()
