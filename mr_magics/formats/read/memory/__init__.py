"""Input that the notebook holds."""

from mr_magics.formats.read.memory.dataframes import plan_dataframe
from mr_magics.formats.read.memory.values import RecordPlan, plan_records

__all__ = ["RecordPlan", "plan_dataframe", "plan_records"]
