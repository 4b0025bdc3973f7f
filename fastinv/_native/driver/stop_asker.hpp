// Asks a request's `should_stop`, but only now and then.
#pragma once

#include <utility>

namespace fastinv {

class StopAsker {
  public:
    template <class Request>
    explicit StopAsker(const Request &request) : should_stop_(request.should_stop), context_(request.context) {}

    bool can_ask() const { return should_stop_; }

    // The first call only starts the wait, so that a short request is never asked.
    bool says_stop(double time) {
        if (!should_stop_ || time <= asks_at_) return false;
        const bool is_first = !std::exchange(asks_at_, time + seconds_between_asks);
        return !is_first && should_stop_(context_);
    }

  private:
    // Asking may have to wait for Python. Asking less often makes Ctrl-C slower to act.
    static constexpr double seconds_between_asks = 0.05;

    int (*const should_stop_)(void *);
    void *const context_;
    double asks_at_ = 0;
};

}  // namespace fastinv
