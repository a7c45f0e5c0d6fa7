"""Draws speed-ups as an SVG bar chart."""

COLOURS = ("#1f5fa8", "#5b9bd5", "#b3d1ee")
LEFT, TOP, WIDTH, BAR, GAP = 120, 58, 470, 15, 14


def draw_bars(speedups):
    """`speedups` maps each (workload, load) to a ratio."""
    workloads = list(dict.fromkeys(workload for workload, _ in speedups))
    loads = list(dict.fromkeys(load for _, load in speedups))
    scale = WIDTH / max(speedups.values())
    group = BAR * len(loads) + GAP
    bottom = TOP + group * len(workloads)

    def box(x, y, width, height, colour):
        return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{height}" fill="{colour}"/>'

    def text(x, y, words, anchor="start"):
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'

    parts = [box(0, 0, 640, bottom + 24, "white"), text(LEFT, 20, "Speed over plain vLLM")]
    for column, load in enumerate(loads):
        colour, x = COLOURS[column % len(COLOURS)], LEFT + 110 * column
        parts += [box(x, 31, 11, 11, colour), text(x + 16, 41, f"{load} at once")]
        for row, workload in enumerate(workloads):
            y, ratio = TOP + row * group + column * BAR, speedups[workload, load]
            parts.append(box(LEFT, y, ratio * scale, BAR - 2, colour))
            parts.append(text(LEFT + ratio * scale + 6, y + 11, f"{ratio:.1f}×"))
    for row, workload in enumerate(workloads):
        parts.append(text(LEFT - 8, TOP + (row + 0.5) * group - 4, workload, "end"))
    parts.append(box(round(LEFT + scale), TOP - 6, 1, bottom - TOP, "#333"))
    parts.append(text(LEFT + scale, bottom + 10, "plain vLLM", "middle"))
    size = f'viewBox="0 0 640 {bottom + 24}" width="640" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
