"""Tasks: what agents are shown and what is true. Each module has a task's schema and behaviour."""

from boundedbayes.tasks.base import Block, Task
from boundedbayes.tasks.bookbag import Bookbag, BookbagBlock
from boundedbayes.tasks.concept.task import Concept
from boundedbayes.tasks.custom import CustomTask
from boundedbayes.tasks.observation import CustomBlock, ObservationTask

__all__ = [
    "Block",
    "Bookbag",
    "BookbagBlock",
    "Concept",
    "CustomBlock",
    "CustomTask",
    "ObservationTask",
    "Task",
]
