#pragma once

#include <pthread.h>

namespace floatscope::probe {

// This thread's T. A plain thread_local would be destroyed before the static destructors and exit
// handlers of the program, which can still run operators.
template <typename T>
T& PerThread() {
  static thread_local T* instance = nullptr;
  if (instance == nullptr) {
    static const pthread_key_t kKey = [] {
      pthread_key_t key = 0;
      pthread_key_create(&key, [](void* object) {
        delete static_cast<T*>(object);
        instance = nullptr;
      });
      return key;
    }();
    instance = new T();
    pthread_setspecific(kKey, instance);
  }
  return *instance;
}

}  // namespace floatscope::probe
