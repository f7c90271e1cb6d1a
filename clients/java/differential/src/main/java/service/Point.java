package service;

/** The places in the service where a test can count or stop a thread. */
public enum Point {
  /** A request is about to call a cached method. */
  CALLING,
  /** A cached method is running, and has not yet asked the database. */
  LOADING,
  /** A cached method has its row, and has not yet returned. */
  LOADED,
  /** A method that writes is running, and has not yet asked the database. */
  WRITING,
  /** A method has written its row, and has not yet returned. */
  WRITTEN
}
