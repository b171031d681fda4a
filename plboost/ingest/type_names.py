"""What a message calls an argument of the wrong type."""


def type_name(value: object) -> str:
    """With its library, unless that is Python or Polars: many libraries have a `DataFrame` or a `Table`."""
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    return kind.__name__ if library in ("builtins", "__main__", "polars") else f"{library} {kind.__name__}"
