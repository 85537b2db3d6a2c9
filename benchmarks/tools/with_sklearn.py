import warnings

from sklearn.neural_network import MLPClassifier
from tools.rows import in_turn


def network(job, l2, x, y, held_x, held_y):
    def train(epochs):
        warnings.simplefilter("ignore")
        alpha = 2 * job.batch_size * l2  # its penalty is alpha / (2 * batch size) * sum w^2
        options = {"batch_size": job.batch_size, "max_iter": epochs, "n_iter_no_change": epochs}
        return MLPClassifier(job.model, alpha=alpha, **options).fit(x, y).score(held_x, held_y)

    return train


def fits(job, file, tool, is_steady):
    return in_turn(network, job, file, is_steady)
