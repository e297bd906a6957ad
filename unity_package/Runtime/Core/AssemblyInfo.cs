using System.Runtime.CompilerServices;

[assembly: InternalsVisibleTo("UnityBridge")]
[assembly: InternalsVisibleTo("UnityBridge.Tests")]
