"""A Hypothesis strategy for any JSON value, which includes the given keywords among its strings."""

from hypothesis import strategies as st


def json_values(*words):
    text = st.sampled_from(words) | st.text(max_size=8) if words else st.text(max_size=8)
    numbers = st.integers() | st.floats() | st.sampled_from([10**400, 1e308, 5e-324])
    return st.recursive(
        st.none() | st.booleans() | numbers | text,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
        max_leaves=12,
    )
