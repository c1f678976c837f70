"""The data of each page. A template renders it, and the JSON API returns it as it is."""
