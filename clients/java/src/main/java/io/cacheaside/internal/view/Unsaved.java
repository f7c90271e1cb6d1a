package io.cacheaside.internal.view;

/** What a session had changed in memory, and not in the database, when a load began. */
public interface Unsaved {
  Unsaved NOTHING = value -> true;
  Unsaved ANYTHING = value -> false;

  /** Whether the database has by now all that a load with this result may have seen. */
  boolean isSaved(Object result);

  default boolean isEmpty() {
    return isSaved(null);
  }

  default Unsaved and(Unsaved other) {
    return result -> isSaved(result) && other.isSaved(result);
  }
}
