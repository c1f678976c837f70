"""Decide a case offline, as `schedsvc decide` does, and return the result in place of printing it."""

from schedsvc.frontends import case_files, offline


def decide_case(case):
    sandbox = offline.sandbox(case)
    return sandbox.decide(offline.request_in(case, sandbox))


def decide_file(path):
    return decide_case(case_files.load(path))
