"""What keeps a folder small and free of erased users: snapshots, retention and purges."""

import asyncio
import logging
import time

from driftrec.serving.changes import Entry, Erasure
from driftrec.serving.holdings import KEPT, Holdings
from driftrec.serving.requests import MAIN

log = logging.getLogger("driftrec")

DAY = 86_400
ARCHIVED = 200_000  # events to a file
REST = 9  # times as long as a snapshot took, so that a large model under load spends its time on learning
PARTS = 10  # Retention drops whole files, so none holds more than one part in so many of what it keeps.


async def snapshot_if_due(holdings: Holdings) -> None:
    storage = holdings.config.storage
    for replica in list(holdings.replicas.values()):
        age = time.time() - replica.saved_at
        many = replica.unsaved >= storage.snapshot_events and age >= REST * replica.saving_took
        if many or (replica.unsaved and age >= storage.snapshot_seconds):
            async with holdings.following:
                if replica is holdings.replicas.get(replica.name):
                    await holdings.snapshot(replica)


async def archive(holdings: Holdings) -> None:
    """Move the log's older entries out of its database."""
    storage, call, journal = holdings.config.storage, holdings.call, holdings.log
    most, longest = min(ARCHIVED, storage.retention_events // PARTS + 1), min(1, storage.retention_days / PARTS) * DAY
    size, since = await call(journal.extent)
    for _ in range(size // most or time.time() - since > longest):
        if entries := await call(journal.oldest, most):
            await asyncio.to_thread(journal.archive.add, entries)
            await call(journal.forget, entries[-1].position)


async def trim(holdings: Holdings) -> None:
    """Archive the log's older entries, and drop those that are past keeping and that no restart needs."""
    storage, call, journal = holdings.config.storage, holdings.call, holdings.log
    await archive(holdings)
    limits = time.time() - storage.retention_days * DAY, storage.retention_events
    if files := await asyncio.to_thread(journal.archive.expired, holdings.main.position, *limits):
        if int(files[-1].stem) > min(snapshot.position for snapshot in holdings.folder.snapshots(MAIN)):
            await holdings.snapshot(holdings.main, KEPT)
        async with holdings.following:
            await call(journal.put, {"whole": False})
            await asyncio.to_thread(journal.archive.drop, files)


async def purge(holdings: Holdings) -> bool:
    """Carry out the erasures that the serving model has seen. False if there is more to do.

    The erasures themselves leave the log last, so that after a crash the work is found and done again.
    """
    call, journal = holdings.call, holdings.log
    pending = await call(journal.erasures_pending)
    if erased := {user: position for user, position in pending.items() if position <= holdings.main.position}:
        await holdings.settle()
        async with holdings.following:
            merges = await asyncio.to_thread(journal.archive.merges) + await call(journal.merges)
            former = _former_ids(erased, merges)
            await call(journal.note_erased, {journal.digest(user): time.time() for user in former})
            erased |= former
            for replica in holdings.replicas.values():
                async with replica.lock:  # One that lags will never see the erasure, as that is about to go.
                    for user in (user for user, position in erased.items() if position > replica.position):
                        await asyncio.to_thread(replica.change, Erasure(user=user))
                await holdings.snapshot(replica, KEPT)
            await asyncio.to_thread(journal.archive.scrub, erased)
            await call(journal.scrub, erased)
    if not await call(journal.get, "compacted", True) and not await call(journal.compact):
        return False
    if erased:
        log.info("Erased from every file: %d users.", len(erased))
    return not await call(journal.erasures_pending)


def _former_ids(erased: dict[str, int], merges: list[Entry]) -> dict[str, int]:
    """The ids that these users had before a merge, each with its position. What they did then is theirs too."""
    former: dict[str, int] = {}
    for entry in sorted(merges, reverse=True):
        merge = entry.change()
        own, known = (max(erased.get(user, 0), former.get(user, 0)) for user in (merge.target, merge.source))
        if known < entry.position <= own:
            former[merge.source] = entry.position
    return former
