"""The plots of a report."""

from functools import partial

from ppmle.display.plots.forest import forest_of
from ppmle.display.report import images
from ppmle.display.report.blocks import Block, block_or_reason
from ppmle.display.report.contents import Contents


def plot_blocks(contents: Contents) -> list[Block]:
    with images.house_style():
        return [block_or_reason("Estimates and intervals", partial(_forest, contents))]


def _forest(contents: Contents, title: str) -> Block:
    forest = forest_of(contents.sides, contents.elements[:40], contents.limits[:40], "wald")
    figure = images.blank(forest.inches)
    forest.draw(figure)
    return Block(title, pictures=[images.picture(figure, "A forest plot of the estimates.")])
