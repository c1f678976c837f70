"""The filters and the weigher that Nova had from 2011 to 2013."""
