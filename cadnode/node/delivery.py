"""Emptying the outbox into one destination."""

from sqlalchemy import Engine

from cadnode.config import Config, Destination
from cadnode.errors import RefusedError, describe
from cadnode.network.destinations import sending
from cadnode.node.metrics import Metrics
from cadnode.state import outbox


def deliver(config: Config, engine: Engine, metrics: Metrics, destination: Destination) -> bool:
    """Sends the next study's objects, and says whether there were any."""
    if not (parcel := outbox.next_parcel(engine, destination.name)):
        return False
    settings = config.delivery
    back_off = outbox.BackOff(
        settings.retry_seconds, settings.max_retry_seconds, 3600 * settings.give_up_hours
    )
    taken: list[int] = []
    try:
        with sending(
            destination, config.listener.ae_title, parcel.study_uid, parcel.objects.values()
        ) as send:
            for delivery, made in parcel.objects.items():
                send(made)
                taken.append(delivery)
    except RefusedError as error:
        # The objects after it are still due, and get a fresh connection.
        outbox.refused(engine, delivery, str(error), back_off)
        metrics.deliveries.labels(destination.name, "refused").inc()
    except Exception as error:  # Nothing may end the retries.
        outbox.unreachable(engine, destination.name, describe(error), back_off)
        metrics.deliveries.labels(destination.name, "unreachable").inc()
    for delivery in taken:
        outbox.sent(engine, delivery)
        metrics.deliveries.labels(destination.name, "sent").inc()
    return True
