/**
 * How the client works. Nothing under this package is API: a class is public only so that another
 * package can use it, and any release may change it.
 *
 * <p>Each package imports only those before it: {@code runtime}, {@code protocol}, {@code
 * connection}, {@code write}, {@code view}, {@code near}, {@code read}. From the API they take only
 * {@code Entry}, {@code Counter} and the exceptions.
 */
package io.cacheaside.internal;
