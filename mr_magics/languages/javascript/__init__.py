"""JavaScript mappers, combiners and reducers, run by V8."""

SUFFIX = ".js"
