from bayesd_client.table import html, table


def test_group_effects_do_not_bury_the_parameters_that_follow_them():
    effects = [f"r_shop[{shop}]" for shop in range(100)]
    summary = {"mean": 1.0, "sd": 0.1, "interval": [0.8, 1.2]}
    parameters = dict.fromkeys(["b[0]", "b[1]", *effects, "sigma"], summary)
    result = {"parameters": parameters, "converged": True, "warnings": []}
    names = [line.split()[0] for line in table(result, []).splitlines()[1:104]]
    assert names == ["b[0]", "b[1]", "sigma", *effects]
    assert "sigma" in html(result, [])
