import pandas as pd

from hctnet_ray.data import cores, survey


def test_processes_find_what_threads_find(phantom_folder, tmp_path, monkeypatch, find):
    dataset = find(phantom_folder)
    by_threads = survey.survey(dataset, tmp_path / "threads")
    monkeypatch.setattr(cores, "cores", lambda: 2)
    monkeypatch.setattr(cores, "SCANS_PER_PROCESS", 1)
    monkeypatch.setattr(survey, "_FILES_PER_TRACE", 1)
    pd.testing.assert_frame_equal(survey.survey(dataset, tmp_path / "processes"), by_threads)
    assert by_threads["digest"].nunique() == 36
