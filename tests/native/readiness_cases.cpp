// Drives the tally and the latch with the steps in argv, and prints what they then say.
#include <cstdio>
#include <string>
#include <thread>

#include "passes/activity_tally.h"
#include "session/readiness.h"

using namespace gpufl;

int main(int count, char** steps) {
  ActivityTally tally;
  int announcements = 0;
  Readiness readiness(Millis(500), [&](const auto&, double) { ++announcements; });
  const auto print = [](const std::optional<Failure>& failure) {
    std::printf("%s ", failure ? failure->reason() : "ready");
  };
  for (int at = 1; at < count; ++at) {
    const std::string step = steps[at];
    const Failure failure(steps[at] + step.find(':') + 1, "");
    if (step == "evaluate") tally.mark_evaluated();
    if (step.rfind("record:", 0) == 0) tally.record_failure(failure);
    if (step == "tally?") print(tally.failure());
    if (step == "begin") readiness.begin();
    if (step == "succeed") readiness.succeed();
    if (step.rfind("fail:", 0) == 0) readiness.fail(failure);
    if (step == "sleep") std::this_thread::sleep_for(Millis(600));
    if (step == "wait?") std::printf("%d ", readiness.wait());
    if (step == "state?") std::printf("%d ", static_cast<int>(readiness.state()));
    if (step == "failure?") print(readiness.failure());
    if (step == "announcements?") std::printf("%d ", announcements);
  }
}
