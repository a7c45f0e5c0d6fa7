"""Draws precision against coverage, as SVG."""

from collections.abc import Sequence

_WIDTH, _HEIGHT = 320, 180
_MOST_POINTS = 300
_TICKS = (0, 0.25, 0.5, 0.75, 1)


def curve_svg(points: Sequence[tuple[float, float]], accepted: str) -> str:
    """Draw `(coverage, precision)` points, which are in order of rising coverage."""
    kept = [(0.0, points[0][1]), *points[:: len(points) // _MOST_POINTS + 1], points[-1]]
    line = " ".join(f"{x * _WIDTH:.1f},{(1 - y) * _HEIGHT:.1f}" for x, y in kept)
    grid = "".join(
        f'<path d="M{tick * _WIDTH} 0v{_HEIGHT}M0 {tick * _HEIGHT}h{_WIDTH}" '
        'stroke="currentColor" opacity=".15"/>'
        f'<text x="{tick * _WIDTH}" y="{_HEIGHT + 16}">{tick:.0%}</text>'
        f'<text x="-20" y="{(1 - tick) * _HEIGHT + 4}">{tick:.0%}</text>'
        for tick in _TICKS
    )
    return (
        f'<svg width="{_WIDTH + 80}" height="{_HEIGHT + 56}" role="img" font-size="12" '
        'fill="currentColor" text-anchor="middle" aria-label="Precision against coverage">'
        f'<g transform="translate(58 12)">{grid}'
        f'<polyline points="{line}" fill="none" stroke="#2a7de1" stroke-width="2"/>'
        f'<text x="{_WIDTH / 2}" y="{_HEIGHT + 36}">Coverage: {accepted} accepted</text>'
        f'<text transform="translate(-46 {_HEIGHT / 2}) rotate(-90)">Precision</text></g></svg>'
    )
