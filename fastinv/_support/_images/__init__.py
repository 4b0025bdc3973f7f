"""Arguments with any leading axes, as flat rows; and flat answers, with those axes again. A pixel is one such row."""
