// The stage that draws from the posterior of one row.
#include "makers.hpp"
#include "sampling/sampling.hpp"

namespace fastinv::FASTINV_ISA {
namespace {

template <class T> class RowSampling {
  public:
    RowSampling(const FitPlan<T> &plan, const fastinv_batch &batch, Arena &arena)
        : target_(plan, batch, arena), sampling_(target_, *batch.sampling, arena) {}

    void run() { sampling_.run(); }

  private:
    Target<T> target_;
    Sampling<T> sampling_;
};

}  // namespace

template <> fastinv_stage *make_stage(const fastinv_goal &goal, const SamplerSpec &spec) {
    if (spec.model.network->dtype == FASTINV_FLOAT32)
        return new PlannedStage<FitPlan<float>, RowSampling<float>>(goal, spec);
    return new PlannedStage<FitPlan<double>, RowSampling<double>>(goal, spec);
}

}  // namespace fastinv::FASTINV_ISA
