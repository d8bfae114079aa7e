"""Each method as a step-driven learner."""

from cgu_domainbed.methods.cgu_bayes import CGUBayesLearner
from cgu_domainbed.methods.cmbrl import CMBRLLearner
from cgu_domainbed.methods.joint import CMBRLJointLearner
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.plus_plus import CGUBayesPlusPlusLearner

METHODS: dict[str, type[Learner]] = {
    learner.name: learner
    for learner in (CGUBayesLearner, CGUBayesPlusPlusLearner, CMBRLLearner, CMBRLJointLearner)
}
