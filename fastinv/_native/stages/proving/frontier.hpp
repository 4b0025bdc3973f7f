// The boxes that wait to be split, in a fixed amount of memory.
//
// The lowest floor goes first. When room runs short, the newest box does, which finishes one branch before the next.
#pragma once

#include <algorithm>

#include "box.hpp"

namespace fastinv::FASTINV_ISA::bounds {

class Frontier {
  public:
    // It has room for the `most` boxes that may wait, if so many bytes allow that.
    Frontier(size_t most, size_t bytes, size_t box_bytes, Arena &arena)
        : capacity_(min(most, max(tuning::fewest_boxes, bytes / box_bytes))),
          diving_room_(capacity_ < most ? min(capacity_ / 2, tuning::diving_room) : 0),
          box_bytes_(box_bytes),
          memory_(arena.take<char>(capacity_ * box_bytes)),
          heap_(arena.take<Entry>(capacity_)),
          stack_(arena.take<Entry>(capacity_)),
          released_(arena.take<Box *>(capacity_)) {}

    size_t size() const { return n_heaped_ + n_stacked_; }
    bool is_empty() const { return !size(); }
    bool is_diving() const { return n_stacked_ || room() < diving_room_; }
    // How many boxes a round may split. With little room, a dive must leave some for its later rounds.
    size_t most_splits() const { return min(room() / 2, diving_room_ ? max(width / 2, room() / 32) : room()); }
    double least_floor() const {
        return min(n_heaped_ ? heap_[0].floor : infinity, n_stacked_ ? stack_[n_stacked_ - 1].floor : infinity);
    }

    // Unless it is diving or empty.
    const Box &lowest() const { return *heap_[0].box; }

    Box *make() {
        return n_released_ ? released_[--n_released_] : reinterpret_cast<Box *>(memory_ + n_touched_++ * box_bytes_);
    }
    void release(Box *box) { released_[n_released_++] = box; }

    void push(Box *box) {
        if (is_diving()) {
            stack_[n_stacked_] = {n_stacked_ ? min(box->floor, stack_[n_stacked_ - 1].floor) : box->floor, box};
            return void(++n_stacked_);
        }
        heap_[n_heaped_++] = {box->floor, box};
        std::push_heap(heap_, heap_ + n_heaped_);
    }

    Box *pop() {
        if (n_stacked_) return stack_[--n_stacked_].box;
        std::pop_heap(heap_, heap_ + n_heaped_);
        return heap_[--n_heaped_].box;
    }

  private:
    struct Entry {
        double floor;  // in the stack, the least so far
        Box *box;

        bool operator<(const Entry &other) const { return floor > other.floor; }
    };

    size_t room() const { return capacity_ - n_touched_ + n_released_; }

    const size_t capacity_, diving_room_, box_bytes_;
    char *const memory_;
    Entry *const heap_, *const stack_;
    Box **const released_;
    size_t n_touched_ = 0, n_released_ = 0, n_heaped_ = 0, n_stacked_ = 0;
};

}  // namespace fastinv::FASTINV_ISA::bounds
