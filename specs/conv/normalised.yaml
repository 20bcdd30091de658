description: The two forms of batch normalisation that the conv_bn specs compare.
define:
  as_one_op(x, scale, bias, mean, variance, epsilon): batch_norm(x, scale, bias, mean, variance, epsilon=epsilon)
  written_out(x, scale, bias, mean, variance, epsilon):
    deviation: pow(variance[:, None, None] + epsilon, 0.5)
    normalised: (x - mean[:, None, None]) / deviation
    y: normalised * scale[:, None, None] + bias[:, None, None]
