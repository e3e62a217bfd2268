"""Answers by 60-digit arithmetic or dense quadrature, good to about 1e-9."""

# fmt: off
# ruff: noqa: E501
K_IS_DENSITY = [
    {"alpha": 0.5, "delta3": 0, "delta4": 0, "expected": True},
    {"alpha": 0.5, "delta3": 0.15, "delta4": 2, "expected": False},
    {"alpha": 0.5, "delta3": 0.75, "delta4": 5, "expected": False},
    {"alpha": 0.5, "delta3": 1.05, "delta4": 8, "expected": False},
    {"alpha": 1, "delta3": 0, "delta4": 0, "expected": True},
    {"alpha": 1, "delta3": 0.15, "delta4": 2, "expected": True},
    {"alpha": 1, "delta3": 0.75, "delta4": 5, "expected": False},
    {"alpha": 1, "delta3": 1.05, "delta4": 8, "expected": False},
    {"alpha": 2, "delta3": 0, "delta4": 0, "expected": True},
    {"alpha": 2, "delta3": 0.15, "delta4": 2, "expected": True},
    {"alpha": 2, "delta3": 0.75, "delta4": 5, "expected": False},
    {"alpha": 2, "delta3": 1.05, "delta4": 8, "expected": False},
    {"alpha": 4, "delta3": 0, "delta4": 0, "expected": True},
    {"alpha": 4, "delta3": 0.15, "delta4": 2, "expected": True},
    {"alpha": 4, "delta3": 0.75, "delta4": 5, "expected": True},
    {"alpha": 4, "delta3": 1.05, "delta4": 8, "expected": True},
    {"alpha": 10, "delta3": 0, "delta4": 0, "expected": True},
    {"alpha": 10, "delta3": 0.15, "delta4": 2, "expected": True},
    {"alpha": 10, "delta3": 0.75, "delta4": 5, "expected": True},
    {"alpha": 10, "delta3": 1.05, "delta4": 8, "expected": False},
    {"alpha": 50, "delta3": 0, "delta4": 0, "expected": True},
    {"alpha": 50, "delta3": 0.15, "delta4": 2, "expected": True},
    {"alpha": 50, "delta3": 0.75, "delta4": 5, "expected": False},
    {"alpha": 50, "delta3": 1.05, "delta4": 8, "expected": False},
]
K_PRIOR = [
    {"x": 0.3, "alpha": 1, "beta": 1, "delta3": 0.15, "delta4": 2, "expected": {"logpdf": -0.30534058976273953, "cdf": 0.2563090251618948}},
    {"x": 25, "alpha": 1, "beta": 1, "delta3": 0.15, "delta4": 2, "expected": {"logpdf": -20.31652900718253, "cdf": 0.9999999982051521}},
    {"x": 1e-09, "alpha": 0.5, "beta": 2, "delta3": 0, "delta4": 1, "expected": {"logpdf": 10.146204350699076, "cdf": 5.098830301236172e-05}},
    {"x": 2.5, "alpha": 4, "beta": 2, "delta3": 0.75, "delta4": 5, "expected": {"logpdf": -1.2050162592753928, "cdf": 0.7586482536395706}},
    {"x": 9, "alpha": 4, "beta": 1, "delta3": 1.05, "delta4": 8, "expected": {"logpdf": -5.307306400424107, "cdf": 0.9827898416961621}},
    {"x": 0.0021, "alpha": 2, "beta": 1000, "delta3": 0.15, "delta4": 2, "expected": {"logpdf": 5.5523077552079885, "cdf": 0.6160361014238246}},
    {"x": 1.02, "alpha": 10000.0, "beta": 10000.0, "delta3": 0.15, "delta4": 2, "expected": {"logpdf": 1.1824843685620217, "cdf": 0.9648282615610494}},
]
RATE_POSTERIOR = [
    {"total": 239, "exposure": 1000, "alpha": 1, "beta": 1, "delta3": 0, "delta4": 0, "c": -1, "expected": {"mean": 0.23976023976023977, "var": 0.00023952071904119855, "linex": 0.23988007994004795, "bpel": 0.0001198401798081998, "relative_loss": 0.0032325050386311045}},
    {"total": 239, "exposure": 1000, "alpha": 1, "beta": 1, "delta3": 0.15, "delta4": 2, "c": 0.5, "expected": {"mean": 0.23976878812906138, "var": 0.00023953617189602502, "linex": 0.2397089240204639, "bpel": 2.9932054298749105e-05, "relative_loss": 0.0020985608187520832}},
    {"total": 0, "exposure": 1, "alpha": 4, "beta": 1, "delta3": 1.05, "delta4": 8, "c": 1, "expected": {"mean": 2.1348837209302327, "var": 1.0608761492698755, "linex": 1.7237497728458113, "bpel": 0.4111339480844213, "relative_loss": 2.194286618548166}},
    {"total": 3, "exposure": 1, "alpha": 4, "beta": 2, "delta3": 0.75, "delta4": 5, "c": -1, "expected": {"mean": 2.2647178237921235, "var": 0.7013414449401281, "linex": 2.873557059140639, "bpel": 0.6088392353485155, "relative_loss": 0.01259342439171229}},
    {"total": 14, "exposure": 2, "alpha": 4, "beta": 1, "delta3": 1.05, "delta4": 8, "c": -2.5, "expected": {"mean": 5.686656282450675, "var": 1.564674835475415, "linex": 15.929369271440546, "bpel": 25.606782472474677, "relative_loss": 193457018.1172969}},
    {"total": 7, "exposure": 1, "alpha": 10, "beta": 2, "delta3": 0.15, "delta4": 2, "c": 1e-09, "expected": {"mean": 5.63304204951406, "var": 1.625307963861372, "linex": 5.633042048701406, "bpel": 8.12653981742259e-19, "relative_loss": 1.1496738362518153}},
    {"total": 500000000.0, "exposure": 1000000000.0, "alpha": 2, "beta": 3, "delta3": 0.15, "delta4": 2, "c": 0.25, "expected": {"mean": 0.5000000005279492, "var": 4.999999991547834e-10, "linex": 0.5000000004654492, "bpel": 1.5624999970982815e-11, "relative_loss": 4.332860355218056e-10}},
    {"total": 12, "exposure": 10, "alpha": 1000000.0, "beta": 1000000.0, "delta3": 0.15, "delta4": 2, "c": 1, "expected": {"mean": 1.0000019993666847, "var": 1.0002839947414246e-06, "linex": 1.000001499250603, "bpel": 5.001160816518218e-07, "relative_loss": 42794.91703732921}},
]
PROPORTION_POSTERIOR = [
    {"yes": 0, "n": 10, "no_trait": 0.0875, "trait": 0.7375, "u": 1, "v": 1, "expected": {"mean": 0.11698615602286376, "var": 0.011579535360540776}},
    {"yes": 3, "n": 12, "no_trait": 0.125, "trait": 0.625, "u": 2, "v": 5, "expected": {"mean": 0.269346046197952, "var": 0.018581314111860595}},
    {"yes": 534, "n": 1000, "no_trait": 0.0875, "trait": 0.7375, "u": 1, "v": 1, "expected": {"mean": 0.6868186703515993, "var": 0.0005872291059717818}},
    {"yes": 56, "n": 1000, "no_trait": 0.1625, "trait": 0.5125, "u": 1, "v": 1, "expected": {"mean": 0.003611326392144428, "var": 1.2904242727141674e-05}},
    {"yes": 1000, "n": 1000, "no_trait": 0.2, "trait": 0.4, "u": 0.5, "v": 0.5, "expected": {"mean": 0.9990004982463364, "var": 1.995017991751863e-06}},
    {"yes": 40, "n": 100, "no_trait": 0.7, "trait": 0.3, "u": 1, "v": 1, "expected": {"mean": 0.740616980587593, "var": 0.013456774523629911}},
    {"yes": 16000000, "n": 100000000, "no_trait": 0.16666666666666666, "trait": 0.8333333333333334, "u": 1, "v": 1, "expected": {"mean": 3.124810966599703e-07, "var": 9.763852993266662e-14}},
    {"yes": 2, "n": 50000, "no_trait": 2e-05, "trait": 0.5, "u": 0.2, "v": 300, "expected": {"mean": 2.8861905780672855e-05, "var": 1.9793319799144225e-09}},
]
OPTIONAL_POSTERIOR = [
    {"yes": 0, "sensitive": 534, "n": 1000, "p_a": 0.2, "pi_a": 4e-05, "p_b": 0.65, "pi_b": 0.25, "u": 1, "v": 1, "expected": {"mean": 0.0022232542490555687, "sd": 0.0022252135198302866, "omega_mean": 0.6878460264508074}},
    {"yes": 4, "sensitive": 225, "n": 1000, "p_a": 0.35, "pi_a": 4e-05, "p_b": 0.5, "pi_b": 0.25, "u": 0.5, "v": 50, "expected": {"mean": 0.004888573720267115, "sd": 0.0023038884584647775, "omega_mean": 0.2012365571475043}},
    {"yes": 31, "sensitive": 52, "n": 150, "p_a": 0.6, "pi_a": 0.3, "p_b": 0.7, "pi_b": 0.4, "u": 1, "v": 1, "expected": {"mean": 0.1969436730900926, "sd": 0.03806570456494411, "omega_mean": 0.32809096801019544}},
    {"yes": 210, "sensitive": 30000, "n": 100000, "p_a": 0.5, "pi_a": 0.005, "p_b": 0.35, "pi_b": 0.25, "u": 1, "v": 1, "expected": {"mean": 0.0014034297235705356, "sd": 0.0001808125431848818, "omega_mean": 0.3928792379970863}},
]
CONJUGATE = [
    {"xi2": 0, "xi1": 31, "xi0": 11, "expected": {"log_normalizer": 0.32348289208067804, "theta": 1.0198761932204856, "rate": 2.8181818181818152}},
    {"xi2": 0, "xi1": 0.05, "xi0": 2, "expected": {"log_normalizer": 2.9342218420237325, "theta": -21.19099217185981, "rate": 0.02499999999999999}},
    {"xi2": 0.5, "xi1": -2, "xi0": 0, "expected": {"log_normalizer": 2.9189385332046722, "theta": -2.000000000000007, "rate": 0.22313016014842982}},
    {"xi2": 0.5, "xi1": 32, "xi0": 9, "expected": {"log_normalizer": 7.004495061924455, "theta": 1.2140320855850026, "rate": 3.420663101601672}},
    {"xi2": 0.02, "xi1": 0, "xi0": 1, "expected": {"log_normalizer": 1.7442653500992265, "theta": -4.21377073505537, "rate": 0.16855082940221472}},
    {"xi2": 0.005, "xi1": -0.3, "xi0": 40, "expected": {"log_normalizer": 7.716124363329165, "theta": -30.153648512600387, "rate": 3.841212815009251e-05}},
    {"xi2": 50, "xi1": 3, "xi0": 1, "expected": {"log_normalizer": -2.3689323342819737, "theta": 0.019749934116329085, "rate": 1.0250065883670845}},
    {"xi2": 0.5, "xi1": 5068, "xi0": 1000, "expected": {"log_normalizer": 3152.4286063212135, "theta": 1.6225273861708187, "rate": 5.066377472615422}},
    {"xi2": 1, "xi1": 5000000.0, "xi0": 1000000.0, "expected": {"log_normalizer": 3047180.1783455806, "theta": 1.6094371686589914, "rate": 4.999996781295534}},
]
NORMAL_PRIOR_BOUNDS = [
    {"y": [0, 2, 1, 1, 3, 2, 7, 7, 7], "mu": [-1, 1], "sigma": [0.5, 2], "target": "theta", "expected": {"bounds": [0.8939413469555538, 1.1857808278421453], "corners_only": [0.8939413469555538, 1.1857808278421453]}},
    {"y": [0, 2, 1, 1, 3, 2, 7, 7, 7], "mu": [-1, 1], "sigma": [0.5, 2], "target": "rate", "expected": {"bounds": [2.4915816235753097, 3.3281727547821673], "corners_only": [2.4915816235753097, 3.3281727547821673]}},
    {"y": [1], "mu": [-0.1, 0], "sigma": [0.1, 3], "target": "rate", "expected": {"bounds": [0.9101492017129743, 1.1194197525578657], "corners_only": [0.9101492017129743, 1.0463254311933858]}},
    {"y": [2], "mu": [0.4, 0.5], "sigma": [0.1, 3], "target": "theta", "expected": {"bounds": [0.4049339392034872, 0.5362027589776421], "corners_only": [0.4049339392034872, 0.5033754826496819]}},
    {"y": [0, 0, 0], "mu": [-2, 1], "sigma": [0.5, 3], "target": "theta", "expected": {"bounds": [-4.017623974833958, 0.10786926245251965], "corners_only": [-4.017623974833958, 0.10786926245251965]}},
]
