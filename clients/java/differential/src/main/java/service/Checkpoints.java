package service;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.springframework.stereotype.Component;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/** Counts how often each row passes each {@link Point}, and lets a test step in there. */
@Component
public class Checkpoints {
  private record Place(Point point, long id) {}

  private final Map<Place, Integer> counts = new ConcurrentHashMap<>();
  private final Map<Place, Runnable> actions = new ConcurrentHashMap<>();

  public int count(Point point, long id) {
    return counts.getOrDefault(new Place(point, id), 0);
  }

  /** The next thread to come by runs the action. Later ones go straight on. */
  public void once(Point point, long id, Runnable action) {
    actions.put(new Place(point, id), action);
  }

  void pass(Point point, long id) {
    Place place = new Place(point, id);
    Runnable action = actions.remove(place);
    counts.merge(place, 1, Integer::sum);
    if (action != null) {
      action.run();
    }
  }

  <T> T load(long id, Supplier<T> query) {
    pass(Point.LOADING, id);
    T row = query.get();
    pass(Point.LOADED, id);
    return row;
  }

  <T> T write(long id, Supplier<T> update) {
    pass(Point.WRITING, id);
    T result = update.get();
    pass(Point.WRITTEN, id);
    return result;
  }

  /** Passes on another thread, because an action may block and an event loop must not. */
  Mono<Void> passLater(Point point, long id) {
    return Mono.<Void>fromRunnable(() -> pass(point, id)).subscribeOn(Schedulers.boundedElastic());
  }
}
