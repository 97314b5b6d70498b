"""The baseline for the ingestion benchmark: one Celery task and one transaction per record."""

import json

from celery import Celery
from sqlalchemy import insert

from lookback.database import engine
from lookback.database.tables import records
from lookback.settings import Settings, install_settings

settings = Settings.from_environment()
app = Celery("per_record", broker=settings.require_redis_url())
app.conf.update(task_default_queue="per_record", task_ignore_result=True, worker_prefetch_multiplier=64)


@app.task
def store_record(text):
    record = json.loads(text)
    row = {"id": record["id"], "time": record["decided_at"], "body": text.encode()}
    with install_settings(settings), engine.begin_transaction() as db:
        db.execute(insert(records).values(batch=0, system_id=0, amendment=False, **row))
