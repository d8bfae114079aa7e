"""Each method as a step-driven learner."""

from cgu_domainbed.methods.joint import CMBRLJointLearner
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import CGUBayesLearner, CGUBayesPlusPlusLearner, CMBRLLearner

METHODS: dict[str, type[Learner]] = {
    learner.name: learner
    for learner in (CGUBayesLearner, CGUBayesPlusPlusLearner, CMBRLLearner, CMBRLJointLearner)
}
