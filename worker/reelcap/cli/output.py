"""Results as people read them."""

from reelcap.messages import ClipFailure, Result, printable

_SHOWN_TAGS = 5


def describe(result: Result) -> str:
    if isinstance(result, ClipFailure):
        name = result.uri or result.clip_id or "a record"
        return printable(f"{name}: {result.error.code}: {result.error.message}")
    lines = [f"{result.clip_id}: {result.caption or '(no caption)'}"]
    if result.tags:
        lines.append(f"  tags: {', '.join(tag.tag for tag in result.tags[:_SHOWN_TAGS])}")
    if len(result.segments) > 1:
        lines += [f"  {_clock(s.start_seconds)}  {s.caption or '-'}" for s in result.segments]
    lines += [f"  warning: {warning}" for warning in result.warnings]
    return "\n".join(map(printable, lines))


def _clock(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"
