"""Reads a page without a browser."""

import base64
import json
import re
import zlib
from html.parser import HTMLParser

import numpy as np


class Parsed(HTMLParser):
    """The tags, the attributes' names, and the text outside scripts and styles."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += "" if self.cdata_elem else data


def unpacked(html, part):
    """Return the value and the columns that the page's script gets for that part."""
    packed = re.search(f'id="{part}-data">([^<]*)<', html)[1]
    head, _, planes = zlib.decompress(base64.b64decode(packed)).partition(b"\n")
    value, shapes = json.loads(head)
    columns, offset = {}, 0
    for name, width, length in shapes:
        own = np.frombuffer(planes, np.uint8, width * length, offset).reshape(width, length)
        zigzag = 256 ** np.arange(width) @ own
        columns[name] = (zigzag >> 1) ^ -(zigzag & 1)
        offset += width * length
    return value, columns
