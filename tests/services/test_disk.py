from life import check_life


def test_life_on_a_disk_and_a_cluster(tmp_path, client):
    check_life(tmp_path, client)
