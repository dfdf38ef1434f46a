"""What Hadoop tells a task about itself. Streaming commands and mrjob read it from the environment."""

from __future__ import annotations

from mr_magics.formats.piece import Piece
from mr_magics.task import Task


def task_properties(task: Task, number: int, piece: Piece | None, local_scheme: str) -> dict[str, str]:
    """Hadoop and mrjob begin the URL of a local file differently."""
    name = f"{task.job_id.removeprefix('job_')}_{task.phase[0]}_{number:06}"
    properties = {
        "mapreduce.job.id": task.job_id,
        "mapreduce.task.id": f"task_{name}",
        "mapreduce.task.attempt.id": f"attempt_{name}_{task.attempt_number}",
        "mapreduce.task.ismap": str(task.phase == "map").lower(),
        "mapreduce.task.partition": str(number),
    }
    if piece:
        scheme = local_scheme if piece.input.location.is_local else ""
        properties["mapreduce.map.input.file"] = scheme + piece.input.url
        properties["mapreduce.map.input.start"] = str(piece.start)
        properties["mapreduce.map.input.length"] = str(piece.end - piece.start)
    elif task.input_file:
        properties["mapreduce.map.input.file"] = task.input_file
    return properties
