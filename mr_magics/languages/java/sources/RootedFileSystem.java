package mrmagics;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.util.Arrays;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FSDataInputStream;
import org.apache.hadoop.fs.FSDataOutputStream;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.permission.FsPermission;
import org.apache.hadoop.util.Progressable;

/** The folder that is default_fs, as hdfs:///. No path leads out of it. */
public class RootedFileSystem extends FileSystem {
  private static final URI ROOT = URI.create("hdfs:///");
  private final RawLocalFileSystem disk = new RawLocalFileSystem();
  private Path workingFolder = new Path(ROOT);

  @Override
  public void initialize(URI uri, Configuration conf) throws IOException {
    if (uri.getAuthority() != null) {
      throw new IOException("A Java job cannot reach " + uri + "; leave out the server to mean default_fs");
    }
    super.initialize(uri, conf);
    setConf(conf);
    disk.initialize(URI.create("file:///"), conf);
  }

  private Path onDisk(Path path) throws IOException {
    String inside = makeQualified(path).toUri().getPath();
    if (Arrays.asList(inside.split("/")).contains("..")) {
      throw new IOException(path + " leads out of default_fs; for a local file, give a file:// URL");
    }
    return new Path(new File(System.getProperty("mrmagics.root"), inside).toURI());
  }

  private FileStatus renamed(FileStatus status, Path path) {
    return new FileStatus(
        status.getLen(), status.isDirectory(), 1, status.getBlockSize(), status.getModificationTime(), path);
  }

  @Override
  public FileStatus getFileStatus(Path path) throws IOException {
    return renamed(disk.getFileStatus(onDisk(path)), makeQualified(path));
  }

  @Override
  public FileStatus[] listStatus(Path path) throws IOException {
    FileStatus own = getFileStatus(path);
    if (!own.isDirectory()) {
      return new FileStatus[] {own};
    }
    return Arrays.stream(disk.listStatus(onDisk(path)))
        .map(child -> renamed(child, new Path(own.getPath(), "./" + child.getPath().getName())))
        .sorted()
        .toArray(FileStatus[]::new);
  }

  @Override
  public FSDataInputStream open(Path path, int buffer) throws IOException {
    return disk.open(onDisk(path), buffer);
  }

  @Override
  public FSDataOutputStream create(
      Path path, FsPermission permission, boolean overwrite, int buffer, short copies, long block,
      Progressable progress) throws IOException {
    return disk.create(onDisk(path), overwrite, buffer, copies, block, progress);
  }

  @Override
  public FSDataOutputStream append(Path path, int buffer, Progressable progress) throws IOException {
    return disk.append(onDisk(path), buffer, progress);
  }

  @Override
  public boolean rename(Path source, Path target) throws IOException {
    return disk.rename(onDisk(source), onDisk(target));
  }

  @Override
  public boolean delete(Path path, boolean recursive) throws IOException {
    return !makeQualified(path).isRoot() && disk.delete(onDisk(path), recursive);
  }

  @Override
  public boolean mkdirs(Path path, FsPermission permission) throws IOException {
    return disk.mkdirs(onDisk(path));
  }

  @Override
  public String getScheme() {
    return ROOT.getScheme();
  }

  @Override
  public URI getUri() {
    return ROOT;
  }

  @Override
  public Path getHomeDirectory() {
    return new Path(ROOT);
  }

  @Override
  public Path getWorkingDirectory() {
    return workingFolder;
  }

  @Override
  public void setWorkingDirectory(Path path) {
    workingFolder = makeQualified(path);
  }
}
