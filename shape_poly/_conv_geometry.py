from shape_poly._rules.conv_geometry import *  # noqa: F403
