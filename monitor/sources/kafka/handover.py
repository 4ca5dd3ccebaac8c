"""Move a model's state along with its partition.

The replica that gets a model's messages publishes its state, with the offsets that this
covers. Whoever is given the partition next adopts that, and sums only later messages.
"""

import logging
import math
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from monitor.live.intake import Intake
from monitor.sources.kafka.offsets import ModelOffsets
from monitor.sources.kafka.state_topic import Publication, Published, StateTopic, UnusableError

log = logging.getLogger(__name__)

# A model is published this often, or more rarely where it is large, and whenever an alert turns.
PUBLISH_SECONDS, PUBLISH_BYTES_PER_SECOND = 60, 10_000
FIRST_RETRY, LONGEST_RETRY = 2.0, 60.0  # seconds; a try may hold up reading for a few


@dataclass
class _Model:
    name: str
    intake: Intake
    offsets: ModelOffsets
    due: float = -math.inf
    # As they were last published.
    published_offsets: dict[int, int] | None = None
    published_alerts: object = None


class Handover:
    def __init__(
        self, topic: StateTopic, intakes: Mapping[str, Intake], offsets: Mapping[str, ModelOffsets]
    ) -> None:
        self._topic = topic
        self._models = {name: _Model(name, intakes[name], offsets[name]) for name in intakes}
        self._fault: UnusableError | None = None
        self._retry_at, self._backoff = 0.0, FIRST_RETRY

    @property
    def error(self) -> str | None:
        """Why a model that is here could not take its state to another replica."""
        held = (each.offsets.homes and each.intake.can_move for each in self._models.values())
        return str(self._fault) if self._fault and self._fault.lasting and any(held) else None

    def close(self) -> None:
        for model in self._models.values():
            model.offsets.pause_for_refill()  # which ends a pause to leave
        self._topic.close()

    def assigned(self) -> None:
        """After the offsets have their new partitions, and before any message of them."""
        readable = self._refresh()
        for model in self._models.values():
            if readable:
                self._review(model)
            model.offsets.pause_for_refill()

    def first_heard(self, names: Collection[str]) -> None:
        """Before these models' first messages here, which may come by a new partition."""
        readable = (not self._fault or time.monotonic() > self._retry_at) and self._refresh()
        for model in map(self._models.__getitem__, names):
            if readable:
                self._adopt(model, self._topic.published(model.name))
            elif self._fault and not self._fault.lasting:
                model.offsets.position.provisional = True

    def keep_up(self, *, leaving: bool = False) -> None:
        now = time.monotonic()
        if self._fault and now < self._retry_at and not leaving:
            return
        models = self._models.values()
        held = [model for model in models if model.offsets.homes and model.intake.can_move]
        for model in held if leaving else ():
            model.offsets.pause_to_leave()
        due = [
            model
            for model in held
            if leaving  # Labels may have been posted, though no message came.
            or model.offsets.position.provisional
            or model.intake.alerts() != model.published_alerts
            or (now > model.due and model.offsets.summed != model.published_offsets)
        ]
        if due and self._refresh():
            for model in due:
                if model.offsets.position.provisional:
                    self._adopt(model, self._topic.published(model.name))
            self._publish(due)

    def _review(self, model: _Model) -> None:
        offsets, published = model.offsets, self._topic.published(model.name)
        ours = [each for each in published if offsets.assigned & set(each.publication.partitions)]
        if offsets.homes and not offsets.position.provisional:
            theirs = ours and self._offsets(model, ours[0].publication)
            if theirs and all(theirs.get(at, -1) >= offsets.summed[at] for at in offsets.homes):
                self._adopt(model, ours)
        elif ours:
            self._adopt(model, ours)
        elif published and offsets.summed and not offsets.homes and model.intake.adopt(None):
            offsets.replace_summed({}, "")
            log.info("model %r has moved to another replica", model.name)

    def _adopt(self, model: _Model, published: list[Published]) -> None:
        """The newest, unless this replica has it, or the model has rows from elsewhere too."""
        offsets = model.offsets
        if published and published[0].digest != offsets.position.publication:
            digest, publication = published[0]
            if model.intake.adopt(publication.state):
                offsets.replace_summed(self._offsets(model, publication), digest)
                log.info("model %r: took over its alerts and its history", model.name)
        offsets.position.provisional = False

    def _offsets(self, model: _Model, publication: Publication) -> dict[int, int]:
        """Those of an earlier topic of the same name cover nothing of this one."""
        ids = {publication.topic_id, model.offsets.position.topic_id} - {""}
        return publication.offsets if len(ids) < 2 else dict.fromkeys(publication.offsets, 0)

    def _publish(self, models: list[_Model]) -> None:
        models = [model for model in models if model.offsets.homes]
        alerts = [model.intake.alerts() for model in models]
        publications = [
            Publication(
                model.name,
                model.offsets.position.topic_id,
                sorted(model.offsets.homes),
                model.offsets.summed,
                model.intake.dump_state(),
            )
            for model in models
        ]
        try:
            digests = self._topic.publish(publications)
        except UnusableError as fault:
            self._failed(fault)
            return
        if self._fault:
            log.info("The topic %r can be used again.", self._topic.name)
        self._fault, self._backoff = None, FIRST_RETRY
        for model, firing, sent, digest in zip(models, alerts, publications, digests, strict=True):
            model.published_alerts, model.published_offsets = firing, sent.offsets
            pause = max(PUBLISH_SECONDS, len(sent.state) / PUBLISH_BYTES_PER_SECOND)
            model.due, model.offsets.position.publication = time.monotonic() + pause, digest
            model.offsets.save()

    def _refresh(self) -> bool:
        try:
            self._topic.refresh()
        except UnusableError as fault:
            self._failed(fault)
            return False
        self._retry_at = 0
        return True

    def _failed(self, fault: UnusableError) -> None:
        if not self._fault:
            log.warning(
                "The topic %r cannot be used: %r. Scores are still read, but a model that moves to "
                "another replica loses its alerts and its history. To prevent "
                "that, create it with cleanup.policy=compact, and let the daemon read and write.",
                self._topic.name,
                str(fault),
            )
        self._fault, self._retry_at = fault, time.monotonic() + self._backoff
        self._backoff = min(2 * self._backoff, LONGEST_RETRY)
