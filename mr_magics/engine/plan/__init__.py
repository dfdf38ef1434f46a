"""From a pipeline's graph to the stages that will run."""
